//! The runner's requests, results and error codes, and a client for its socket.
