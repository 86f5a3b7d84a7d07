"""Pipes in other libraries' trainers. Each module imports only the library that it is named for."""
