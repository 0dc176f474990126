"""What checks and rules are written with. `rldoctor.plugin` is its public face."""
