"""Where and in what portions the work runs: batches, devices and executors."""
