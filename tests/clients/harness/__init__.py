"""Processes, a cluster, and the clients as the scenarios see them."""
