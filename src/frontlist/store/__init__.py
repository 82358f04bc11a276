"""Where the service keeps what it must not lose: a log, a manifest and files."""
