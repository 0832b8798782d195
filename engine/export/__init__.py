"""Writing an exported file and checking it, and the script that `export --python` adds."""
