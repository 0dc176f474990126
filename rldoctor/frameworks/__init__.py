"""The built-in frameworks, a folder each. They are plug-ins like anyone else's, and nothing imports them by name."""
