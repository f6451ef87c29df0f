"""The hooks by which MkDocs makes the manual. Run `tools/docs`."""
