"""The bundled training recipes and experiments."""
