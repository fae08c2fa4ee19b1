"""What has been measured about a cell, and the steps that measure it."""
