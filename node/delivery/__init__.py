"""From stored images to every PACS: the outbox, its queues and storage commitment."""
