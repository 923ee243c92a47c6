"""Put these norms into a model that was written without them."""
