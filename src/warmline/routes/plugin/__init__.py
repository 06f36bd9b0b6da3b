"""The default route: the Python side of the plugin's mod."""
