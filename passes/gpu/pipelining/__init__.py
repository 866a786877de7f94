"""Software pipelining: schedules, their verifier, and the code that `pipeline-loops` makes from them."""
