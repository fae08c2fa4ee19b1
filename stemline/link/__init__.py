"""The ZeroMQ link to the robot."""
