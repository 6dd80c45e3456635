"""The questions that an auditor asks of the records, and the pages that answer them."""
