"""The records: tables, the chain of events, and the questions that an auditor asks of them."""
