"""What every other package shares: dtypes, tensor specs, capabilities and errors."""
