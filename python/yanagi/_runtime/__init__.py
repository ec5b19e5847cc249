"""The call loops, timers and threads that carry out the decisions of the core."""
