"""The networking that the server and the client share: addresses, sockets and Flight's messages."""
