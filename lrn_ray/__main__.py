from lrn_ray.cli import main

main()
