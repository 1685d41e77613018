"""The request formats that an endpoint may speak. Everything else knows only chat."""
