"""The stages that run on Ray. Nothing else imports it."""
