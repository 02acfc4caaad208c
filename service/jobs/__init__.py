"""Job and sweep submission, the queue and recovery: the server's only interface to storage."""
