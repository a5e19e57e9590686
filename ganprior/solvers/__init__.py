"""The few algorithms, and the table of named presets."""
