"""A cluster in virtual time, and the production engine run against it."""
