"""From weights and a photo or a video to boxes."""
