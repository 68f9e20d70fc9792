"""A chat's routes for a browser, in the protocol of the Vercel AI SDK."""
