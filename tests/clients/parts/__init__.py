"""What `tests/clients.sh` can run: one module for each client or tool."""
