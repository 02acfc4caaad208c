"""Job results for clients: table exports, lookups, episodes, curves, rankings and plots."""
