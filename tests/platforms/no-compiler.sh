#!/bin/sh
# Stands in for a C compiler or archiver while Rust is only type-checked: it leaves an empty file for each output.
case $1 in
c* | s) : >>"$2" ;;
esac
while [ $# -gt 0 ]; do
    case $1 in
    -o) : >"$2" ;;
    -out:*) : >"${1#-out:}" ;;
    esac
    shift
done
