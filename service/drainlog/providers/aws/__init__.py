"""Amazon Web Services. Its SDK is the optional extra `aws`, which only `sdk` imports, at its first call."""
