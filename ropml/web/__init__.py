"""The review app and the HTTP API. They share `grading`, `request_bodies` and `server`."""
