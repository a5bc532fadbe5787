"""What an application's own build needs: a library as C, and the files that it depends on."""
