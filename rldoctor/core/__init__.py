"""What every other part uses: findings, options, deadlines, text and the installed frameworks."""
