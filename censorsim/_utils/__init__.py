"""Files, the console and process settings, which every layer uses."""
