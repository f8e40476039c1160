"""The Responses API, with no state: each request is a chat, and its reply a list of items."""
