"""What runs in a sample's VM, under the Python of the stock image `docker`."""
