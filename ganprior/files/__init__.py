"""Users' files: images, masks and arrays."""
