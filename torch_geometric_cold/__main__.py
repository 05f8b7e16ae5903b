from torch_geometric_cold.cli import main

if __name__ == '__main__':
    main()
