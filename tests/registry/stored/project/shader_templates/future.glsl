#version 450
#extension GL_EXT_future : require
