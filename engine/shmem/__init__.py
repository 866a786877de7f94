"""What `fusile.shmem` is made of."""
