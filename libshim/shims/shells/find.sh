# Given $prefix, $root and the name of the $wanted folder, defines `find_folder`.
# For csh these lines are joined into one, so each is a whole command or opens a block.
set +efu

# The real path of $1, which need not exist any more.
real() {
  command cd -P -- "$1" && command pwd -P && return
  case $1 in
    ?*/*) printf "%s/%s" "$(real "${1%/*}")" "${1##*/}" ;;
    *) printf %s "$1" ;;
  esac
}

# Prints the kind of this machine, as `machine_kind` in hook/startup.py does.
machine_kind() {
  ID= VERSION_ID= PLATFORM_ID=
  [ ! -r /etc/os-release ] || . /etc/os-release
  kind=${PLATFORM_ID##*:}
  kind=${kind:-$ID-$VERSION_ID}
  kind=${kind%-}
  printf %s "${kind:-other}"
}

# Sets $generation to the one that the pointer names for this kind of machine.
read_pointer() {
  read -r generation
  kind=$(machine_kind)
  while read -r line; do
    case $line in "$kind="*) generation=${line#*=} ;; esac
  done
}

# Whether this machine's glibc is 2.$1 or newer, or cannot be asked.
has_glibc() {
  version=$(command -p getconf GNU_LIBC_VERSION) || return 0
  version=${version#*.}
  [ "${version%%.*}" -ge "$1" ]
}

# Whether glibc and the GPU packages are those that the file $1 expects. Lists are divided by `/`.
unchanged() {
  list=$1 watched= expected=/ seen=/
  set --
  while IFS= read -r line; do
    case $line in
      "inside "*) set -- "$@" "$prefix/${line#* }" ;;
      "outside "*) set -- "$@" "${line#* }" ;;
      "glibc $wanted "*) has_glibc "${line##* }" || return ;;
      "watch "*) watched="$watched ${line#* }" ;;
      "expect "*) expected=$expected${line#* }/ ;;
    esac
  done <"$list" || return
  for site in "$@"; do
    set +f
    for package in "$site"/*.dist-info; do
      set -f
      name=${package##*/}
      for pattern in $watched; do
        case $name in $pattern) seen=$seen$name/ ;; *) continue ;; esac
        case $expected in */"$name"/*) ;; *) return 1 ;; esac
      done
    done
  done
  set +f
  while [ "$expected" != / ]; do
    expected=${expected#/}
    case $seen in */"${expected%%/*}"/*) ;; *) return 1 ;; esac
    expected=/${expected#*/}
  done
}

# Sets $folder, and succeeds if it should be exported.
find_folder() {
  [ -f "$root/current" ] || return
  read_pointer <"$root/current"
  generation=$root/${generation%[[:cntrl:]]}
  folder=$generation/$wanted
  # The first release wrote only this one.
  [ -d "$folder" ] || folder=$generation/exported
  case $folder in *[:\;]*) return 1 ;; esac
  for token in ORIGIN LIB PLATFORM; do
    case $folder in *"\$$token"[!A-Za-z0-9_]* | *"\${$token}"*) return 1 ;; esac
  done
  set -- "$folder"/*
  [ -e "$1" ] && unchanged "$generation/packages"
}

root=$(real "$root")
