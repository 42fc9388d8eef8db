"""The examples in each command's --help, as a command line and its purpose. A test parses every one."""

EXAMPLES: dict[str, tuple[tuple[str, str], ...]] = {
    "check": (
        ("gpudoctor check", "This machine and the active environment"),
        ("gpudoctor check --deep --python ~/project/.venv", "Prove another environment by training in it"),
        ('gpudoctor check --gpu "RX 6700 XT" --env HSA_OVERRIDE_GFX_VERSION=11.0.0', "Someone else's machine"),
        ("gpudoctor check --from report.md", "The machine in a bug report"),
    ),
    "explain": (
        ('gpudoctor explain "HIP error: invalid device function"', "A message"),
        ("gpudoctor explain train.log", "A whole log"),
        ("python train.py 2>&1 | gpudoctor explain", "Whatever a program prints"),
        ("gpudoctor explain container-without-gpu", "The page of a finding's code"),
    ),
    "fix": (
        ("gpudoctor fix", "Offer each fix, and ask first"),
        ("gpudoctor fix --yes", "Apply those that only change the environment"),
    ),
    "install": (
        ("gpudoctor install torch torchvision", "The best build that trains here"),
        ("gpudoctor install 'torch==2.9.1' --backend rocm", "One release, on one backend"),
        ("gpudoctor install -r requirements.txt", "An application's packages, with a torch that fits"),
        ("gpudoctor install tensorflow", "TensorFlow"),
        ("gpudoctor install jax keras", "JAX, and Keras on top of it"),
        ("gpudoctor install onnxruntime", "ONNX Runtime, with this GPU's execution provider"),
        ("gpudoctor install llama-cpp", "llama-cpp-python, built for this GPU"),
        ('gpudoctor install torch --dry-run --gpu "Arc B580" --os windows', "The plan for another machine"),
        ('gpudoctor install torch --gpu "RX 7900 XTX" --no-verify --yes', "In an image build, without the GPU"),
    ),
    "run": (
        ("gpudoctor run train.py --epochs 3", "The options after the script are the script's"),
        ("gpudoctor run --yes -m my_package.train", "A module, with no questions"),
        ("gpudoctor run --dry-run train.py", "What the script needs, and where it would run"),
    ),
    "bench": (
        ("gpudoctor bench", "Are the GPU's numbers right, and is it faster than the CPU?"),
        ("gpudoctor bench --quick --json", "Fewer steps, for a script to read"),
        ("gpudoctor bench train.py --batch-size 64", "Why is my script slow? It runs for a few steps"),
    ),
    "tune": (
        ("gpudoctor tune --dry-run", "The settings that suit this card and build"),
        ("gpudoctor tune train.py --batch-size 64", "Try them on your script, and keep those that help"),
        ("gpudoctor tune --reset", "Remove what was kept"),
    ),
    "fit": (
        ("gpudoctor fit Qwen/Qwen2.5-1.5B", "Can this card train it?"),
        ("gpudoctor fit ./my-model --method lora --tokens 4096", "A directory with a config.json"),
        ('gpudoctor fit Qwen/Qwen2.5-7B --method inference --gpu "RTX 3060"', "Could another card run it?"),
    ),
    "report": (
        ("gpudoctor report > report.md", "Markdown for a bug tracker"),
        ("gpudoctor report --python ~/project/.venv --json", "Another environment, as JSON"),
    ),
    "compare": (
        ("gpudoctor compare good.md bad.md", "What differs between two reports"),
        ("gpudoctor compare reports/", "The reports in a directory that differ from the rest"),
        ("srun --label gpudoctor report --with-host 2>&1 | gpudoctor compare -", "The nodes of a Slurm job"),
    ),
    "export": (
        ("gpudoctor export requirements > requirements-gpu.txt", "This machine's stack, for pip or uv"),
        ('gpudoctor export pyproject torchvision --gpu "RX 7900 XTX"', "uv's index and sources for a card"),
        ('gpudoctor export dockerfile --gpu "RTX 4090" > Dockerfile', "An image, with its `docker run` flags"),
        ('eval "$(gpudoctor export env)"', "Set the variables that the stack needs"),
        ("gpudoctor export env --shell fish | source", "The same in fish"),
    ),
    "download": (
        ("gpudoctor download wheels torch torchvision", "Every build that this machine might need"),
        ("gpudoctor download wheels --from report.md", "For the offline machine that made this report"),
        ('gpudoctor download wheels --gpu "RTX 3060" --python-version 3.12', "For one that you describe"),
        ("gpudoctor download wheels -r requirements.txt", "With an application's packages"),
        ("gpudoctor install torch --offline --find-links wheels", "Then, on that machine"),
    ),
    "db": (
        ('gpudoctor db show "RX 6700 XT"', "What runs on a card"),
        ("gpudoctor db show RX 7800 XT vs RTX 4070 vs Arc B580", "Several cards side by side"),
        ('gpudoctor db show "RX 6700 XT" --framework jax --sources', "Every build of JAX, with sources"),
        ("gpudoctor db verify", "Check the data against the live indexes"),
        ("gpudoctor db verify --offline", "Only validate it"),
        ("gpudoctor db update compat_db.zip", "Use newer data from a file or an https URL"),
        ("gpudoctor db update --reset", "Go back to the bundled data"),
        ("gpudoctor db pack compat_db -o compat_db.zip", "Make such a file from an edited copy"),
        ("gpudoctor db trust wheels.example.org", "Trust a server that your own entries name"),
    ),
    "undo": (
        ("gpudoctor undo", "Reverse the last install in the active environment"),
        ("gpudoctor undo --python ~/project/.venv", "Or in another"),
        ("gpudoctor undo --dry-run", "Only list what would be removed, restored and kept"),
    ),
    "detach": (
        ("gpudoctor detach", "List gpudoctor's files in the active environment, and ask"),
        ("gpudoctor detach --yes", "Remove them without asking"),
    ),
    "clean": (
        ("gpudoctor clean", "List what can be deleted, and ask"),
        ("gpudoctor clean --yes", "Delete it without asking"),
    ),
    "completion": (
        ('eval "$(gpudoctor completion bash)"', "bash: put this line in ~/.bashrc"),
        ('eval "$(gpudoctor completion zsh)"', "zsh: put this line in ~/.zshrc"),
        ("gpudoctor completion fish > ~/.config/fish/completions/gpudoctor.fish", "fish: run this once"),
        ("gpudoctor completion powershell | Out-String | Invoke-Expression", "PowerShell: put this in $PROFILE"),
    ),
}  # fmt: skip
