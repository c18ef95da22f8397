from rlhf_ray.cli.main import main

main()
