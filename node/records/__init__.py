"""What the node keeps: the tables, the chain of events, the spool and the data folder."""
