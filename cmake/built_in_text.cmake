# Adds the text under data/ to library_sources.
