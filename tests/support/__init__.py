"""What tests share: definitions, generated models and files, and guarded memory."""
