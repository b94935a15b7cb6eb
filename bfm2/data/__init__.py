"""From recordings to windows: reading, channel names, filtering and the store."""
