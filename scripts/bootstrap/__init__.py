"""What `./run` does before anything is installed, so it imports only the standard library."""
