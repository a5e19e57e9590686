"""The bundled sample of held-out digits."""
