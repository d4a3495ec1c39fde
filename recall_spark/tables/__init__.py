"""The stored tables and manifests through which stages talk."""
