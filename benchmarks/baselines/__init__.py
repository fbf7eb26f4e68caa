"""The same jobs done the plain way, with the stock libraries."""
