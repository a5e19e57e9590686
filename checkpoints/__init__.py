"""The bundled priors."""
