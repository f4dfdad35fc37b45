"""What each NPU runs, as data: `data/` holds one TOML file a chip, and the modules here read and apply them."""
