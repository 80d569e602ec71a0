# shellcheck shell=bash disable=SC2034  # The scripts that source this file use the lists.
# The packages of Debian 12 and 13 that each task needs, and the virtual environment.

fail() {
  echo "$0: $1" >&2
  exit 2
}

is_debian_12() { grep -qsx VERSION_CODENAME=bookworm /etc/os-release; }

boost_package=libboost-dev
if is_debian_12; then boost_package=libboost1.81-dev; fi # Its default one is older.

# docs/reference/installing.md repeats these.
build_packages=(
  g++ cmake ninja-build pkg-config mosquitto libjs-chart.js
  "$boost_package" libcli11-dev libfmt-dev libhwy-dev libopenblas-dev libpaho-mqtt-dev
  libssl-dev libutf8proc-dev libutfcpp-dev libxxhash-dev nlohmann-json3-dev zlib1g-dev
)
demo_packages=(dataset-fashion-mnist mosquitto-clients)
test_packages=(
  catch2 ccache dataset-fashion-mnist libgloo-dev libopenmpi-dev librapidcheck-dev libvalijson-dev mosquitto-clients
  chromium fonts-dejavu-core iproute2 nftables openmpi-bin openssl prometheus qemu-user redis-server tinyproxy-bin
)
python_packages=(python3-dev python3-venv)
packaging_packages=(ccache dpkg-dev file git python3-numpy)
sanitizer_packages=(clang-19 libclang-rt-19-dev llvm-19)
lint_packages=(clang-format-19 clang-tidy-22 eslint node-typescript shellcheck)

# Installs those of the named packages that are missing.
install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian, so nothing is installed. You need the equivalents of: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  ((EUID == 0)) || as_root=(sudo)
  echo "Installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

cache=${XDG_CACHE_HOME:-$HOME/.cache}/fedring

# PyTorch takes several GB, so all checkouts share one environment.
venv=$cache/venv

# Makes the environment if it is missing, from the Python that the .deb is for. The arguments go to pip install.
install_python_packages() {
  local python=/usr/bin/python3
  [[ -x $python ]] || python=python3
  [[ -x $venv/bin/pip ]] || "$python" -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check "$@"
}

# Installs what the tests and benchmarks need, and builds all of it into build/.
build_everything() {
  install_packages "${build_packages[@]}" "${python_packages[@]}" "${packaging_packages[@]}" "${test_packages[@]}"
  install_python_packages --requirement tests/python/requirements.txt
  # The tests and the linters may both get here at once, and two Ninjas must not share a folder.
  flock . cmake --preset default --log-level=WARNING -DFEDRING_PYTHON=ON -DPython_EXECUTABLE="$venv/bin/python"
  flock . cmake --build --preset default
}
